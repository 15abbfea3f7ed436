import sys

from jobreaper.cli.main import main

sys.exit(main())
