"""The subcommands of `stretto`. Each imports torch only once it runs, so `--help` is quick."""
