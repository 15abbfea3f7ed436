"""Other nodes: asking them over ssh, and what they do when asked."""

REPLY_PREFIX = "jobreaper replies "  # a login script may print too
