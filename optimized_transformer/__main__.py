import sys

from optimized_transformer.cli import main

sys.exit(main())
