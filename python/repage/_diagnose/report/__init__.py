"""The page of `repage run --report`: its figures, its drawing and its file. None of this needs torch."""
