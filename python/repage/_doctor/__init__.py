"""`repage doctor`: `driver` and `pytorch` gather the facts, `checks` judges them."""
