"""`repage bench --paging`: step time on a card that is smaller than the peak, measured or modelled."""
