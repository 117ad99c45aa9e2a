import sys

from gpumi.cli import main

sys.exit(main())
