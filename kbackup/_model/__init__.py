"""kbackup's own vocabulary: filters, options, sets of objects and results. No I/O."""
