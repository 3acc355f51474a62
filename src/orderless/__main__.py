from orderless.cli import main

main()
