"""The dashboard: the pages in `static/`, and the JSON views under `/ui` that only they read.

Start at `routes` for the server's side, and at `static/main.js` for the browser's.
The views search, count and page the API's own rows. Buttons call `/api`.
"""
