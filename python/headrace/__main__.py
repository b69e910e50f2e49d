from headrace._cli.command import main

raise SystemExit(main())
