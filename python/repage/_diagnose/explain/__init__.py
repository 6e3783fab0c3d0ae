"""`repage explain`.

`lines` cleans a log and `log` finds the messages in it. `wordings` reads the figures of PyTorch's and
Repage's, `libraries` names anybody else's, and `snapshot` takes the same figures from a memory snapshot.
`clues` reads the words around the figures. `verdict` judges the figures,
and `advice` puts that into words.
"""
