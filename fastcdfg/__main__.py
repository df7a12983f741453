from fastcdfg.cli import main

main()
