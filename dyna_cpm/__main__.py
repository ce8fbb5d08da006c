from dyna_cpm.cli import main

raise SystemExit(main())
