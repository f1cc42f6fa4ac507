from rep.cli import main

main()
