import pytest

from tests.capture.test_companions import SHOP, family, named, rights
from tests.support import make
from tests.support.checks import contents


@pytest.mark.extended
def test_a_rescue_by_label_has_dependents_and_rights_that_went_before_it(source, ns, rescue):
    expected = family(source, ns) | named(rights(ns)) | {"ServiceAccount/app"}
    with source.having(*rights(ns)):
        source.create(ns, make.account("app", labels=SHOP))
        source.remove(rights(ns)[0])
        source.delete("ConfigMap", ns, "grandchild")
        source.delete("ConfigMap", ns, "parent")
        assert contents(rescue(before="cm/parent", selector="app=shop")) == expected
