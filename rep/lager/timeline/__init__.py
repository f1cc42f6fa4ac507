"""Works out from a log where each container's time went, for `rep lager timeline`.

Start with `model`, the result. `spans` says what each message means, `tracker` follows one
container, `outcome` decides how it ended, and `reader` hands each record to its tracker.
`terminal`, `document` and `page` show the result as text, JSON and HTML.
"""
