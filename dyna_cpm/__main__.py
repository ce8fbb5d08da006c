from dyna_cpm.app.cli import main

raise SystemExit(main())
