"""What stands between a socket and the routes: limits, access, the log and shutdown."""
