#!/usr/bin/env bash
# What every image installs, which also works outside one: install.sh cpu|cuda PREFIX
# It needs micromamba. Afterwards, PREFIX/bin/in-distqcd COMMAND runs a command in the environment.
set -euo pipefail
flavour=${1:?cpu or cuda} prefix=$(realpath -m "${2:?a new folder to install into}")
source=$(realpath "$(dirname "$0")/..")

case $flavour in
    cpu) packages=(gcc) target=$source settings="" ;;
    cuda)
        packages=(ucx cuda-version=13) target="${source}[cuda13]"
        # conda-forge builds CUDA support into Open MPI, but turns it off.
        settings="OMPI_MCA_opal_cuda_support=true OMPI_MCA_pml=ucx OMPI_MCA_pml_ucx_tls=any"
        settings+=" OMPI_MCA_pml_ucx_devices=any UCX_MEMTYPE_CACHE=n"
        ;;
    *) echo "the flavour must be cpu or cuda, not $flavour" >&2; exit 2 ;;
esac

micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    python=3.12 pip openmpi=5 "${packages[@]}"
"$prefix/bin/python" -m pip install --quiet --no-cache-dir "$target"

# shellcheck disable=SC2016  # The wrapper expands these when it runs.
{
    echo '#!/usr/bin/env bash'
    printf 'export PATH=%q/bin:$PATH MPI4PY_LIBMPI=%q/lib/libmpi.so.40\n' "$prefix" "$prefix"
    [[ $flavour == cuda ]] || echo 'export CC=${CC:-gcc}'
    for setting in $settings; do
        printf 'export %s=${%s:-%s}\n' "${setting%=*}" "${setting%=*}" "${setting#*=}"
    done
    echo 'exec "$@"'
} > "$prefix/bin/in-distqcd"
chmod +x "$prefix/bin/in-distqcd"
