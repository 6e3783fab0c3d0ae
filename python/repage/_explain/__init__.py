"""`repage explain`: `log` finds the messages, `wordings` reads their figures, `verdict` judges them."""
