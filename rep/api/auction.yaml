# The paths that concern an auctioneer's author. `document.py` adds them to `openapi.yaml`.
x-shared:
  - &cell {name: cell_id, in: path, required: true, schema: {type: string}}
  - &process {name: process_guid, in: path, required: true, schema: {type: string}}
  - &instance {name: instance_guid, in: path, required: true, schema: {type: string}}
  - &error {application/json: {schema: {type: object, required: [error], properties: {error: {type: string}}}}}
  - &other {description: "404 for an unknown cell, 503 for one that is away, 413 for a body over the limit.", content: *error}
  - &state {text/plain: {schema: {$ref: CellState}}}
  - &unknown {description: The cell has no such instance.}
  - &update
    parameters: [*cell, *process, *instance]
    put:
      tags: [cell]
      summary: Replaces a running instance's internal routes, its metric tags, or both.
      requestBody: {required: true, content: {application/json: {schema: {$ref: LRPUpdate}}}}
      responses: {"202": {description: Updated.}, "400": {description: The body cannot be decoded.}, "500": *unknown, default: *other}
  - &auctioneer
    - url: "{auctioneer}"
      description: Your auctioneer.
      variables: {auctioneer: {default: "http://127.0.0.1:9016"}}
  - &queued
    "202": {description: Queued for an auction. Diego's BBS takes no other status for success., content: {application/json: {schema: {type: object}}}}
    "400": {description: The body is not JSON of this form., content: *error}

tags:
  - name: cell
    description: |
      Diego's routes of one cell. Each cell's `rep_url` is the part up to and including its id.
      As in Diego, a JSON reply is labelled `text/plain`, and a request needs no `Content-Type`.
      In a request, keys match in any case and unknown ones are ignored.
  - name: auctioneer
    description: The routes that an auctioneer serves. rep calls them, and does not serve them.

paths:
  /cells/{cell_id}/state:
    parameters: [*cell]
    get:
      tags: [cell]
      summary: What the cell can run, what it runs, and the room left.
      responses:
        "200": {description: The state., content: *state}
        "500": {description: The state cannot be read.}
        "503":
          description: Unhealthy, with its state; or away, with an error. Give it no work.
          content: {<<: [*state, *error]}
        default: *other
  /cells/{cell_id}/work:
    parameters: [*cell]
    post:
      tags: [cell]
      summary: Offers the cell work. It reserves what fits, and hands back the rest.
      description: If no reply comes, the cell may have taken the work. The BBS asks again for what it has not.
      requestBody: {required: true, content: {application/json: {schema: {$ref: Work}}}}
      responses:
        "200": {description: The items that were refused., content: {text/plain: {schema: {$ref: Work}}}}
        "400": {description: "The body cannot be decoded, and the reply is empty; or a `definition` is invalid.", content: *error}
        "500": {description: "Nothing was taken: `cell_id` names another cell, or a fault struck."}
        default: *other
  /cells/{cell_id}/container_metrics:
    parameters: [*cell]
    get:
      tags: [cell]
      summary: The last sample of each container's usage.
      responses:
        "200": {description: The samples., content: {text/plain: {schema: {$ref: CellMetrics}}}}
        default: *other
  /cells/{cell_id}/v1/lrps/{process_guid}/instances/{instance_guid}/stop:
    parameters: [*cell, *process, *instance]
    post:
      tags: [cell]
      summary: Stops an instance.
      responses: {"202": {description: Under way.}, "500": *unknown, default: *other}
  /cells/{cell_id}/v1/lrps/{process_guid}/instances/{instance_guid}: *update
  /cells/{cell_id}/v2/lrps/{process_guid}/instances/{instance_guid}: *update
  /cells/{cell_id}/v1/tasks/{task_guid}/cancel:
    parameters: [*cell, {name: task_guid, in: path, required: true, schema: {type: string}}]
    post:
      tags: [cell]
      summary: Deletes a task's container.
      responses: {"202": {description: "Under way, or there is no such task."}, default: *other}
  /cells/{cell_id}/ping:
    parameters: [*cell]
    get:
      tags: [cell]
      summary: Says that the cell is up.
      responses: {"200": {description: It is.}, default: *other}
  /cells/{cell_id}/evacuate:
    parameters: [*cell]
    post:
      tags: [cell]
      summary: Has the cell hand its instances back, and then leave.
      responses:
        "202": {description: Under way., content: {application/json: {schema: {type: object, required: [ping_path], properties: {ping_path: {type: string}}}}}}
        default: *other
  /cells/{cell_id}/sim/reset:
    parameters: [*cell]
    post:
      tags: [cell]
      summary: Empties a simulated cell.
      responses: {"200": {description: Emptied.}, "500": {description: The cell is not simulated.}, default: *other}
  /cells/{cell_id}/sim/end/{guid}:
    parameters: [*cell, {name: guid, in: path, required: true, schema: {type: string}}]
    post:
      tags: [cell]
      summary: Ends a held task, or crashes an instance, on a simulated cell.
      requestBody:
        content: {application/json: {schema: {type: object, properties: {exit_status: {type: integer, minimum: 0, maximum: 255}, result: {type: string}}}}}
      responses:
        "202": {description: Ended.}
        "409": {description: The container has no held process., content: *error}
        default: *other

  /v1/lrps:
    servers: *auctioneer
    post:
      tags: [auctioneer]
      summary: Asks for instances to be placed, one for each of `indices`.
      requestBody: {required: true, content: {application/json: {schema: {type: array, items: {$ref: LRPStartRequest}}}}}
      responses: *queued
  /v1/tasks:
    servers: *auctioneer
    post:
      tags: [auctioneer]
      summary: Asks for tasks to be placed.
      requestBody: {required: true, content: {application/json: {schema: {type: array, items: {$ref: TaskItem}}}}}
      responses: *queued
