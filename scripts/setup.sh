# shellcheck shell=bash
# Installs the programs that the tests need, and exports where they are. It stops at the first that it cannot install.
#
# HOLDFAST_TEST_BIN names a folder that already has etcd and the Kubernetes 1.34 binaries, kubectl and the kubelet too.
# HOLDFAST_TEST_HELM names a folder that already has helm.
# HOLDFAST_TEST_PROMETHEUS names a folder that already has prometheus, 2.33 or later.
# HOLDFAST_TEST_MOTO names a folder that already has moto_server.
# The browser tests take the chromium that is on the PATH, and the test of the alerts a promtool that is.

# shellcheck source=scripts/apt.sh
source scripts/apt.sh
# shellcheck source=scripts/conda.sh
source scripts/conda.sh
# shellcheck source=scripts/pypi.sh
source scripts/pypi.sh

prometheus=2.34.0
moto=5.2.7
helm=4.2.0

missing() {
    echo "Cannot run the remaining tests: $1 could not be installed." >&2
    exit 2
}

set_up_guest() {
    control_plane || missing "Kubernetes $kubernetes"
    scripts/guest install || missing "QEMU or the guest's image"
}

set_up_live_tests() {
    apt_program chromium || missing Chromium
    control_plane || missing "Kubernetes $kubernetes"
    HOLDFAST_TEST_HELM=${HOLDFAST_TEST_HELM:-$(conda_bin "helm-$helm" kubernetes-helm="$helm")} || missing Helm
    HOLDFAST_TEST_PROMETHEUS=${HOLDFAST_TEST_PROMETHEUS:-$(conda_bin "prometheus-$prometheus" prometheus="$prometheus")} ||
        missing Prometheus
    # conda-forge's Prometheus has no promtool.
    HOLDFAST_TEST_PROMTOOL=$(command -v promtool) || HOLDFAST_TEST_PROMTOOL=$(apt_unpacked prometheus)/usr/bin/promtool ||
        missing promtool
    HOLDFAST_TEST_MOTO=${HOLDFAST_TEST_MOTO:-$(pypi_bin "moto-$moto" "moto[server]==$moto")} || missing moto
    export HOLDFAST_TEST_HELM HOLDFAST_TEST_PROMETHEUS HOLDFAST_TEST_PROMTOOL HOLDFAST_TEST_MOTO
}
