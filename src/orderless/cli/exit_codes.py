"""The exit codes of the process."""

EXIT_FAILURE = 1
EXIT_USAGE_ERROR = 2
EXIT_BROKEN_PIPE = 141
"""The code that a shell reports for a process terminated by SIGPIPE."""
