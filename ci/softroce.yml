# A GitHub Actions workflow that tests an MPI program over real SoftRoCE. Copy it to .github/workflows/,
# keep Tagrail in the folder `tagrail` (a submodule, say), and put your own program in the last step.
name: SoftRoCE
on: [push, pull_request]
permissions:
  contents: read

jobs:
  softroce:
    runs-on: ubuntu-latest
    # The guests are emulated, so the container needs no privilege and no KVM.
    container: rust:1.100-bookworm
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          submodules: true
      - uses: actions/cache@v4
        with:
          path: ~/.cache/softroce-lab-*
          key: softroce-lab-${{ hashFiles('tagrail/scripts/softroce-lab') }}
      - name: Install Tagrail
        run: |
          tagrail/scripts/packages softroce
          tagrail/scripts/install /opt/tagrail
      - name: Test over SoftRoCE
        run: |
          /opt/tagrail/bin/mpicc -O2 my_program.c -o my_program
          tagrail/scripts/softroce-run -s /opt/tagrail -n 2 ./my_program
