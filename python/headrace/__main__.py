from headrace._command import main

raise SystemExit(main())
