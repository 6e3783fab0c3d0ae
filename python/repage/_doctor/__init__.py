"""`repage doctor`: `driver`, `pytorch` and `workspaces` gather the facts, `checks` judges them."""
