import sys

from darkmap.cli import main

sys.exit(main())
