"""A password or a signed query in a source's address is never shown or stored."""

import pytest

from nes_hf.modeling.errors import without_login

PASSWORDS = ["sesame", "ses@ame", "ses/ame", "ses%40ame", "s@es/ame", "ses?ame", "ses#ame", "ses::ame", "ses ame"]


@pytest.mark.parametrize("password", PASSWORDS)
@pytest.mark.parametrize("chain", ["", "simplecache::", "zip://a@2x.jpg::filecache::"])
@pytest.mark.parametrize("place", ["host/a.tar", "host:21/shards/a@2x.tar", "[::1]:21/a.tar"])
def test_a_login_is_dropped(password, chain, place):
    assert without_login(f"{chain}ftp://me@work:{password}@{place}") == f"{chain}ftp://{place}"


@pytest.mark.parametrize("query", ["X-Amz-Signature=a%2Fb&x=1", "by=me@work/a&sig=a/b", "sesame"])
def test_a_query_is_dropped(query):
    assert without_login(f"tar://a.txt::https://me:x@host/a.tar?{query}") == "tar://a.txt::https://host/a.tar"


@pytest.mark.parametrize(
    "address",
    [
        "photos/who?me@home.jpg",
        "owner/name@v1",
        "hf://datasets/owner/name@v1/a.tar",
        "s3://bucket/shard-?.tar",
        "http://host:8080/set@v1/{00..99}.tar",
        "abfs://container@account.dfs.core.windows.net/a.tar",
        "zip://a@2x.jpg::/data/set@v1/a.zip",
    ],
)
def test_any_other_address_stays(address):
    assert without_login(address) == address
