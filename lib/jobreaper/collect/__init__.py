"""`collect`: pull what is new from each node's spool into the archive.

A node sends a page of whole records, and a cursor that says how far it has come. The archive stores
both in one transaction, and takes a record that comes twice only once.
"""

VERB = "collect"
# Of the records in one page, unpacked. Parsing them takes several times as much memory.
MAX_PAGE_BYTES = 8 << 20
MAX_PACKED_BYTES = 2 << 20  # of one record as it travels
