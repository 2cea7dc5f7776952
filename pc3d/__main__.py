from pc3d.cli import main

main()
