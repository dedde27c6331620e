import pytest

import kbackup


@pytest.fixture
def signed_in(source, tmp_path):
    return lambda user, **cluster: kbackup.Cluster(
        source.kubeconfig_for(tmp_path / "config", user, **cluster)
    )
