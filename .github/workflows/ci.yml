name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    container:
      # The system that the tests are developed on. Soft-RoCE comes from the QEMU guest, not the runner's kernel.
      image: debian:12
      # --privileged  namespaces, mounts, and switching address randomisation off for the sanitizers
      # --init        something must reap the orphans that the tests of faults leave
      # --shm-size    Docker gives 64 MiB
      # --sysctl      Docker may switch ::1 off, and a skipped test fails the run
      options: --privileged --init --shm-size=4g --sysctl net.ipv6.conf.all.disable_ipv6=0
    env:
      GUEST_ACCEL: tcg
      LANG: C.UTF-8
    steps:
      # Without git, the checkout would be an archive, and the tests copy what git tracks.
      - name: Install git
        run: |
          apt-get update
          apt-get install -y --no-install-recommends git ca-certificates
          git config --system --add safe.directory "$GITHUB_WORKSPACE"

      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none

      # A cloud machine's network card may show up as an RDMA device that reaches nothing.
      - name: Hide the runner's RDMA devices from this container
        run: rm -rf /dev/infiniband

      # In turn, since the guest and the largest transfers don't fit in the runner's memory together.
      - name: Test
        run: scripts/test --all --guest -j 1 -DDTF_WERROR=ON

      - name: Install the .deb in a clean root
        if: ${{ !cancelled() }}
        run: scripts/test debian

      - name: Lint
        if: ${{ !cancelled() }}
        run: scripts/lint

      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: logs
          path: |
            build/*.log
            build/*/*.log
