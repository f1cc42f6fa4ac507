"""Where each container's time went.

`spans` says what each message means, `tracker` follows one container, and `reader` shares a
log out among trackers. `terminal`, `document` and `page` show the result.
"""
