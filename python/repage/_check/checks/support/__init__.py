"""What the checks share, and the programs that they run. The tests use some of it too."""
