from pc3d.cli import run

run()
