# Schemas are not written here: `document.py` derives each `$ref` from the type of that name.
openapi: 3.1.0
info:
  title: rep up
  description: |
    Records are in cfdot's JSON, with `image_password` and the content of files masked.
    Times are Unix nanoseconds.
    An error is `{"error": "..."}` with a fitting status.
    A change is on disk before its reply; one that cannot be stored gets a 507.
    Every list takes `limit` and `offset`, and gives its full length in `X-Total-Count`.

x-shared:
  - &error
    description: The cause, and what to do about it.
    content: {application/json: {schema: {type: object, required: [error], properties: {error: {type: string}}}}}
  - &guid {name: guid, in: path, required: true, schema: {type: string}}
  - &cell {name: cell_id, in: path, required: true, schema: {type: string}}
  - &limit {name: limit, in: query, schema: {type: integer, minimum: 0}}
  - &offset {name: offset, in: query, schema: {type: integer, minimum: 0}}
  - &q {name: q, in: query, description: A part of the guid or cell id., schema: {type: string}}
  - &domain {name: domain, in: query, schema: {type: string}}
  - &on_cell {name: cell_id, in: query, schema: {type: string}}
  - &state {name: state, in: query, schema: {type: string}}
  - &status {name: status, in: query, schema: {type: string}}
  - &index {name: index, in: query, description: Which instance of an LRP., schema: {type: integer, minimum: 0}}
  - &brief {name: brief, in: query, description: Gives the light form., schema: {type: boolean}}
  - &dry_run {name: dry_run, in: query, description: Only says what would change., schema: {type: boolean}}
  - &numbered {name: numbered, in: query, description: Adds the version's number to the reply., schema: {type: boolean}}
  - &task {application/json: {schema: {$ref: Task}}}
  - &desired {application/json: {schema: {$ref: DesiredLRP}}}
  - &lrp {application/json: {schema: {$ref: LRPView}}}
  - &cell_view {application/json: {schema: {$ref: CellView}}}
  - &applied {description: What changed., content: {application/json: {schema: {$ref: Applied}}}}
  - &plugins {description: Every plug-in., content: {application/json: {schema: {type: array, items: {$ref: PluginInfo}}}}}
  - &bytes {application/octet-stream: {schema: {type: string, format: binary}}}
  - &stored {description: Stored., content: {application/json: {schema: {$ref: Blob}}}}

paths:
  /api/openapi.json:
    get:
      summary: This document.
      responses: {"200": {description: OpenAPI 3.1., content: {application/json: {schema: {type: object}}}}}

  /api/info:
    get:
      summary: The cluster's settings and totals. Cheap at any size.
      responses: {"200": {description: The cluster., content: {application/json: {schema: {$ref: Info}}}}}

  /api/cells:
    get:
      summary: The cells, those that are away included. The brief form is cheap at any size.
      parameters: [*brief, {name: zone, in: query, schema: {type: string}}, *status, *q, *limit, *offset]
      responses:
        "200": {description: In the configuration's order., content: {application/json: {schema: {type: array, items: {$ref: CellView}}}}}
        default: *error
  /api/cells/{cell_id}:
    parameters: [*cell]
    get:
      summary: One cell.
      parameters: [*brief]
      responses: {"200": {description: The cell., content: *cell_view}, default: *error}
  /api/cells/{cell_id}/evacuation:
    parameters: [*cell]
    get:
      summary: What could not move if the cell were evacuated, and when that is stopped. Changes nothing.
      responses: {"200": {description: The forecast., content: {application/json: {schema: {$ref: Evacuation}}}}, default: *error}
  /api/cells/{cell_id}/evacuate:
    parameters: [*cell]
    post:
      summary: Moves the cell's instances away and waits for its tasks. Then the cell is away.
      responses: {"202": {description: Under way., content: *cell_view}, default: *error}
  /api/cells/{cell_id}/start:
    parameters: [*cell]
    post:
      summary: Brings back a cell that is away, or calls its evacuation off. Clears a vanish or evacuate fault.
      responses: {"200": {description: Ready., content: *cell_view}, default: *error}
  /api/cells/{cell_id}/log-level:
    parameters: [*cell]
    put:
      summary: Sets what the cell logs, until the cluster stops.
      requestBody: {required: true, content: {application/json: {schema: {$ref: LogLevel}}}}
      responses: {"200": {description: Set., content: *cell_view}, default: *error}

  /api/faults:
    get:
      summary: The faults that are in force. 409 unless the cells are simulated.
      parameters: &aim
        - {name: cells, in: query, description: A cell id or a shell pattern., schema: {type: string}}
        - {name: zone, in: query, schema: {type: string}}
        - {name: kind, in: query, schema: {type: string}}
      responses: &faults
        "200": {description: One for each cell., content: {application/json: {schema: {type: array, items: {$ref: FaultView}}}}}
        default: *error
    post:
      summary: Injects a fault, in place of any of its kind.
      requestBody: {required: true, content: {application/json: {schema: {$ref: AimedFault}}}}
      responses: *faults
    delete:
      summary: Clears faults.
      parameters: *aim
      responses: *faults

  /api/workloads:
    get:
      summary: LRPs by name, then tasks, newest first, one light row each.
      parameters:
        - {name: kind, in: query, schema: {enum: [task, lrp]}}
        - {name: guid, in: query, schema: {type: string}}
        - {name: app, in: query, description: Only the workloads of this app of `rep push`., schema: {type: string}}
        - {name: identify, in: query, description: "First asks each LRP whether it speaks HTTP, unless that is known.", schema: {type: boolean}}
        - {name: active, in: query, description: Leaves out finished tasks., schema: {type: boolean}}
        - *status
        - *domain
        - *q
        - *limit
        - *offset
      responses:
        "200": {description: The rows., content: {application/json: {schema: {type: array, items: {$ref: Workload}}}}}
        default: *error

  /api/versions/{guid}:
    parameters: [*guid]
    get:
      summary: The versions of an LRP, or else of a task, newest first.
      parameters: [*limit, *offset]
      responses:
        "200": {description: At most ten., content: {application/json: {schema: {type: array, items: {$ref: Version}}}}}
        default: *error
  /api/versions/{guid}/rollback:
    parameters: [*guid]
    post:
      summary: Applies an earlier version again, as a new one. An LRP keeps its number of instances.
      parameters: [{name: to, in: query, description: The default is the last version that ran well., schema: {type: integer, minimum: 1}}]
      responses: {"200": *applied, default: *error}
  /api/apps/{guid}/processes:
    parameters: [*guid]
    post:
      summary: Waits until the newest version of a pushed app's web LRP is healthy, and its other LRPs have been applied. 409 if that version fails.
      parameters: [{name: scale, in: query, description: Also gives them the numbers of instances in the manifest., schema: {type: boolean}}]
      responses:
        "200": {description: The guids of those LRPs., content: {application/json: {schema: {type: array, items: {type: string}}}}}
        default: *error

  /api/tasks:
    get:
      summary: Tasks, oldest first.
      parameters: [*domain, *on_cell, *state, *q, *limit, *offset]
      responses:
        "200": {description: The tasks., content: {application/json: {schema: {type: array, items: {$ref: Task}}}}}
        default: *error
    post:
      summary: Desires a task. 409 if its guid is taken.
      requestBody: {required: true, content: *task}
      responses: {"201": {description: Pending., content: *task}, default: *error}
  /api/tasks/{guid}:
    parameters: [*guid]
    get:
      summary: One task.
      parameters: [{name: wait, in: query, description: Answers once the task has finished., schema: {type: boolean}}]
      responses: {"200": {description: The task., content: *task}, default: *error}
    put:
      summary: Applies a task. A changed one runs again, or gets a 409 while the old one has not finished.
      parameters: [*dry_run, *numbered]
      requestBody: {required: true, content: *task}
      responses: {"200": *applied, default: *error}
    delete:
      summary: Cancels a task that has not finished, and removes one that has.
      responses: {"200": {description: Cancelled., content: *task}, "204": {description: Removed.}, default: *error}
  /api/tasks/{guid}/cancel:
    parameters: [*guid]
    post:
      summary: Cancels a task, and keeps its record and its output. 409 if it has finished.
      responses: {"200": {description: Cancelled., content: *task}, default: *error}
  /api/tasks/{guid}/restart:
    parameters: [*guid]
    post:
      summary: Runs a finished task again, with the image and the files of its version. 409 if it has not finished.
      responses: {"202": {description: Pending., content: *task}, default: *error}
  /api/tasks/{guid}/remove:
    parameters: [*guid]
    post:
      summary: Deletes a task's record and its output. 409 unless it has finished.
      responses: {"204": {description: Removed.}, default: *error}

  /api/lrps:
    get:
      summary: LRPs with all their instances, oldest first.
      parameters: [*domain, *q, *limit, *offset]
      responses:
        "200": {description: The LRPs., content: {application/json: {schema: {type: array, items: {$ref: LRPView}}}}}
        default: *error
    post:
      summary: Desires an LRP. 409 if its guid is taken.
      requestBody: {required: true, content: *desired}
      responses: {"201": {description: Desired., content: *lrp}, default: *error}
  /api/lrps/{guid}:
    parameters: [*guid]
    get:
      summary: One LRP. `limit` and `offset` count its instances.
      parameters: [*limit, *offset]
      responses: {"200": {description: The LRP., content: *lrp}, default: *error}
    put:
      summary: Applies an LRP. A changed definition or image replaces its instances with no downtime.
      description: An image that has changed under the same name is a change of the field `image_id`.
      parameters: [*dry_run, *numbered]
      requestBody: {required: true, content: *desired}
      responses: {"200": *applied, default: *error}
    patch:
      summary: Scales, or changes routes, annotation or metric tags. Restarts nothing.
      parameters: [*limit]
      requestBody: {required: true, content: {application/json: {schema: {$ref: DesiredLRPUpdate}}}}
      responses: {"200": {description: Updated., content: *lrp}, default: *error}
    delete:
      summary: Removes the LRP and stops its instances.
      responses: {"204": {description: Removed.}, default: *error}
  /api/lrps/{guid}/restart:
    parameters: [*guid]
    post:
      summary: Replaces every instance with no downtime.
      parameters: [*limit]
      responses: {"202": {description: Under way., content: *lrp}, default: *error}
  /api/lrps/{guid}/instances/{index}:
    parameters: [*guid, {name: index, in: path, required: true, schema: {type: integer}}]
    delete:
      summary: Stops one instance. Another takes its place.
      parameters: [{name: replace, in: query, description: Starts the other first., schema: {type: boolean}}]
      responses: {"202": {description: Under way.}, default: *error}
  /api/instances:
    get:
      summary: Instances of every presence, those of removed LRPs that are still stopping included.
      parameters: [{name: process_guid, in: query, schema: {type: string}}, *on_cell, *domain, *state, *limit, *offset]
      responses:
        "200": {description: The instances., content: {application/json: {schema: {type: array, items: {$ref: ActualLRP}}}}}
        default: *error

  /api/events:
    get:
      summary: Server-sent events, unnamed, each with an id. `Last-Event-ID` resumes.
      description: A reader that falls behind gets a `gap`, and goes on from the present.
      parameters:
        - *brief
        - {name: guid, in: query, schema: {type: string}}
        - *on_cell
        - {name: last, in: query, description: Starts with this many past events., schema: {type: integer, minimum: 0}}
        - {name: follow, in: query, description: With 0 it ends after them., schema: {type: boolean, default: true}}
      responses:
        "200": {description: The data of each event., content: {text/event-stream: {schema: {$ref: Happening}}}}
        default: *error
  /api/timeline/{guid}:
    parameters: [*guid]
    get:
      summary: A task's or an LRP's latest 200 events since the cluster started, oldest first.
      parameters: [*index, *limit, *offset]
      responses:
        "200": {description: The events., content: {application/json: {schema: {type: array, items: {$ref: Happening}}}}}
        default: *error

  /api/output/{guid}:
    parameters: [*guid]
    get:
      summary: The output of a task, of an instance, or of an LRP's newest instance.
      parameters:
        - name: follow
          in: query
          description: Streams until the container is gone. Waits for a task that has no cell yet.
          schema: {type: boolean}
        - name: all
          in: query
          description: Every instance of an LRP, up to 100. As text, each line starts with `[INDEX] `. With `follow`, new instances join until the LRP is removed.
          schema: {type: boolean}
        - {name: index, in: query, description: Like `all` but for one index., schema: {type: integer, minimum: 0}}
        - {name: tail, in: query, description: Only this many of each container's past lines., schema: {type: integer, minimum: 0}}
        - {name: expect, in: query, description: With `follow` it also waits for a task that is yet to be desired., schema: {type: boolean}}
        - {name: until_result, in: query, description: With `follow` it ends once a task has succeeded or has failed with a cause., schema: {type: boolean}}
        - {name: verbose, in: query, description: Adds health checks and the cell's remarks., schema: {type: boolean}}
        - {name: frames, in: query, description: Gives a line of JSON for each piece., schema: {type: boolean}}
      responses:
        "200": {description: The output., content: {text/plain: {schema: {type: string}}, application/x-ndjson: {schema: {$ref: Frame}}}}
        default: *error

  /api/logs:
    get:
      summary: The output of several workloads, or of all, in whole lines and merged by time.
      parameters:
        - &names {name: name, in: query, description: "A workload, NAME/INDEX or a pushed app. Repeat it for more. Without it, all.", schema: {type: array, items: {type: string}}}
        - {name: follow, in: query, description: "Streams, also from new containers, until all that are named have finished or are removed.", schema: {type: boolean}}
        - {name: since, in: query, description: Only the lines from this time on., schema: {type: integer, minimum: 0}}
        - {name: tail, in: query, description: Only this many past lines of each task and each index., schema: {type: integer, minimum: 0}}
        - {name: verbose, in: query, description: Adds health checks and the cell's remarks. A pushed app always has the remarks., schema: {type: boolean}}
      responses:
        "200": {description: A line of JSON for each piece., content: {application/x-ndjson: {schema: {$ref: LogFrame}}}}
        default: *error

  /api/usage:
    get:
      summary: What running containers use, by name and index. They are measured for this request. 409 on `sim`.
      parameters: [*names, *limit, *offset]
      responses: {"200": {description: The containers., content: {application/json: {schema: {type: array, items: {$ref: ContainerUsage}}}}}, default: *error}

  /api/attach/{guid}:
    parameters: [*guid]
    get:
      summary: A WebSocket to the command of a task that has `"rep.attach":"true"` in `network.properties`.
      description: |
        The command starts once the client has sent an AttachRequest as text. All else is as for `/api/exec`.
        The server tells of the start with a message of stdout that has no data. A client that leaves fails the task.
      x-messages: [{$ref: AttachRequest}, {$ref: ExecControl}, {$ref: ExecEnd}]
      responses: {"101": {description: The session.}, default: *error}

  /api/exec/{guid}:
    parameters: [*guid]
    get:
      summary: A WebSocket that runs a command in a task, an instance, or an LRP's first running instance.
      description: |
        The client sends an ExecRequest as text, then stdin as binary messages and ExecControls as text.
        The server sends output as binary messages whose first byte is 1 for stdout and 2 for stderr,
        then an ExecEnd as text, and closes. A client that leaves kills the command.
      parameters: [*index]
      x-messages: [{$ref: ExecRequest}, {$ref: ExecControl}, {$ref: ExecEnd}]
      responses: {"101": {description: The session.}, default: *error}

  /api/blobs:
    get:
      summary: The blobs, by name.
      parameters: [*limit, *offset]
      responses: {"200": {description: The blobs., content: {application/json: {schema: {type: array, items: {$ref: Blob}}}}}, default: *error}
  /api/blobs/{name}:
    description: |
      Definitions download from, and upload to, `http://blobs.rep.internal/NAME`.
      A name is up to 200 letters, digits, `.`, `-` and `_`.
      One of the form `sha256-HEX` must match its content.
      Those, and those of the form `tree-HEX`, are removed once no definition has used them for an hour.
    parameters: [{name: name, in: path, required: true, schema: {type: string}}]
    get:
      summary: A blob's bytes. HEAD says whether it is there.
      responses: {"200": {description: The bytes., content: *bytes}, default: *error}
    put:
      summary: Stores a blob. 413 past 2 GiB, and 507 once all blobs together have 20 GiB.
      requestBody: {required: true, content: *bytes}
      responses: {"201": *stored, default: *error}
    post:
      summary: The same as PUT, for upload actions.
      requestBody: {required: true, content: *bytes}
      responses: {"201": *stored, default: *error}
    delete:
      summary: Removes a blob.
      responses: {"204": {description: Removed.}, default: *error}

  /api/volumes:
    get:
      summary: The named volumes, by name.
      parameters: [*limit, *offset]
      responses: {"200": {description: The volumes., content: {application/json: {schema: {type: array, items: {$ref: Volume}}}}}, default: *error}
  /api/volumes/{name}:
    parameters: [{name: name, in: path, required: true, schema: {type: string}}]
    delete:
      summary: Removes a volume and its data. 409 if an LRP, an unfinished task or a container has it.
      responses: {"204": {description: Removed.}, default: *error}

  /api/images:
    post:
      summary: An image's defaults. Pulls it if it is not there, or to refresh it.
      requestBody: {required: true, content: {application/json: {schema: {$ref: ImageRequest}}}}
      responses:
        "200": {description: Lines of progress and then the outcome., content: {application/x-ndjson: {schema: {$ref: ImageLine}}}}
        default: *error

  /api/work:
    get:
      summary: The latest 1,000 items posted to any cell's `/work`, oldest first.
      parameters: [*on_cell, *limit, *offset]
      responses: {"200": {description: The items., content: {application/json: {schema: {type: array, items: {$ref: Verdict}}}}}, default: *error}

  /api/explain/{guid}:
    parameters: [*guid]
    get:
      summary: Why work is where it is, or has no cell. Like the next three, 409 without the built-in auctioneer.
      parameters: [*index]
      responses: {"200": {description: The explanation., content: {application/json: {schema: {$ref: Explanation}}}}, default: *error}
  /api/plan:
    post:
      summary: Where work would go. Reserves nothing.
      requestBody: {required: true, content: {application/json: {schema: {$ref: PlanRequest}}}}
      responses:
        "200": {description: LRPs and then tasks., content: {application/json: {schema: {type: array, items: {$ref: Explanation}}}}}
        default: *error
  /api/plugins:
    get:
      summary: The placement plug-ins.
      responses: {"200": *plugins, default: *error}
  /api/plugins/reload:
    post:
      summary: Reads the plug-in directory again.
      responses: {"200": *plugins, default: *error}
