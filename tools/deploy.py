import sys

from mmpst.cli import tools

if __name__ == '__main__':
    sys.exit(tools.run_deploy_script())
