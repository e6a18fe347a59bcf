"""The worker processes. Each module is the main function of one."""
