"""Downloads, the download cache and uploads."""
