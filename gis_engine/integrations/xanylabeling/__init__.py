"""The protocol of X-AnyLabeling's remote server."""
