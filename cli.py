"""Entry point for running the CLI from a checkout: python cli.py train"""

from prefs_recs.cli import main

if __name__ == "__main__":
    main()
