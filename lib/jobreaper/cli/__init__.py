"""One module for each command. They parse and print, and decide nothing."""

import gc

_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000

# No command makes cycles to speak of, and looking for them slows the imports and a long listing.
gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
