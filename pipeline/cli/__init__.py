"""The command line. Modules here import heavy libraries only inside the commands."""
