"""The subcommands of `repage`; see `repage._cli`."""
