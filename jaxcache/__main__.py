import sys

from jaxcache._cli.main import main

sys.exit(main())
