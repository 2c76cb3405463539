from prefs_recs.cli import main

main()
