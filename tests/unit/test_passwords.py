"""Passwords outside Secrets are hidden, and what only refers to them is not."""

import base64
import json
import time

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from kbackup._display.field_lines import field_lines
from kbackup._kube.fields import differences
from kbackup._kube.identity import Key
from kbackup._model.redaction import field_changes, scrubbed, shown_changes

KEY = Key("example.com", "Widget", "shop", "w")
OLD, NEW = "0ld-Zq7xW-t4Rb", "n3w-Kp9vY-h2Sd"
PEM = "-----BEGIN RSA PRIVATE KEY-----\nMIIE@@\nAAAA\n-----END RSA PRIVATE KEY-----\n"

SECRET_NAMES = """DB_PASSWORD PGPASSWORD password adminPassword MYSQL_PWD REDIS_PASS password2
    DB_PASSWORD_PROD spring.datasource.password passphrase clientSecret JWT_SECRET SECRET_KEY_BASE
    AWS_SECRET_ACCESS_KEY apiKey APIKey apikey api-keys STRIPE_KEY privateKey ENCRYPTION_KEY token
    GITHUB_TOKEN accessToken authtoken credentials REDIS_AUTH Authorization VAULT_SECRET_ID bindPW
    RABBITMQ_ERLANG_COOKIE .htpasswd secrets.yaml USER_PASSWORD example.com/api-token
    GF_SECURITY_ADMIN_PASSWORD KEY_STORE_PASSWORD DB_PASSWORD_USER passwordHash""".split()
HARMLESS_NAMES = """secretName tokenExpirationSeconds automountServiceAccountToken passwordFile
    POSTGRES_PASSWORD_FILE existingSecret existingSecretPasswordKey imagePullSecret tlsSecret
    topologyKey key passwordKey publicKey tokenUrl secretProviderClass authMode author compass
    keycloak max_tokens checksum/secret external-secrets.io/managed PASSWORD_MIN_LENGTH passthrough
    nginx.ingress.kubernetes.io/auth-secret TOKEN_TTL username AWS_ACCESS_KEY_ID""".split()

TEXTS = [
    "postgres://app:@@@db:5432/shop",
    "postgres://app@server:a/b#@@@db/shop",
    "redis://:@@@cache",
    "https://abcdef@@@sentry.example.com/1",
    "https://example.com/hook?a=1&access_token=@@&b=2",
    "https://acme.blob.core.windows.net/c?sv=1&sig=@@",
    "https://hooks.slack.com/services/T0/B0/@@",
    "app:@@@tcp(db:3306)/shop",
    "jdbc:oracle:thin:app/@@@db:1521:shop",
    "Server=db;User Id=app;Password=@@;Encrypt=true",
    "DefaultEndpointsProtocol=https;AccountKey=@@;EndpointSuffix=x",
    "host=db password=@@ sslmode=require",
    "host=db password='two @@' sslmode=require",
    "--password=@@",
    "key=a,password=@@",
    "-Xmx1g -Ddb.password=@@ -jar app.jar",
    "run --api-key @@ --verbose",
    "mysql -h db -uroot -p@@ shop",
    "curl -s -u app:@@ https://example.com",
    "curl -H 'Authorization: Bearer @@' https://example.com",
    "A=1\nexport DB_PASSWORD=two words @@\nB=2",
    "[db]\nuser = app\npassword = @@\n",
    "[db]\r\npassword: @@\r\n",
    "port 6379\nrequirepass @@\n",
    "machine example.com login app password @@",
    "CREATE USER app WITH PASSWORD '@@';",
    "CREATE USER app IDENTIFIED BY '@@';",
    "define('DB_PASSWORD', '@@');",
    "config['SECRET_KEY'] = \"@@\"",
    'password = """\n@@\n"""',
    "<db><password>@@</password></db>",
    '<property name="db.password" value="@@"/>',
    "<property><name>db.password</name>\n<value>@@</value></property>",
    "é: ü\ndb:\n  password: @@ # old\n  host: db\n",
    "é: üüüüüüüüüüüü\npasswords:\n  - é@@\nhost: db\n",
    "db:\n  password: |\n    one\n    @@\n  host: db\n",
    "db:\n  password:\n    one\n    @@\n",
    "db: {user: app, password: two @@}\n",
    "credentials:\n  admin: @@\n",
    "password: first\npassword: @@\n",
    "# password: @@\na: 1\n",
    "env:\n- value: @@\n  name: DB_PASSWORD\n",
    "{{ if .x }}\nenv:\n- name: DB_PASSWORD\n  value: @@\ntoken: >-\n  @@\n{{ end }}",
    "a: 1\n---\nkind: Secret\ndata:\n  x: @@\n",
    '{"db": {"password": "a\\"@@", "host": "db"}}',
    '{\n\t"tokens": ["@@"]\n}',
    json.dumps({"data": {"c": json.dumps({"env": [{"value": "@@", "name": "API_TOKEN"}]})}}),
    PEM,
]
SHAPES = [
    {"env": [{"name": "A", "value": "1"}, {"name": "DB_PASSWORD", "value": "@@"}]},
    {"env": [{"name": "A"}, {"name": "A"}, {"name": "DB_PASSWORD", "value": "@@"}]},
    {"settings": [{"name": "db", "key": "password", "value": "@@"}]},
    {"setting": {"name": "password", "value": "@@"}},
    {"args": ["serve", "--password", "@@"]},
    {"command": ["/bin/mysqladmin", "-p@@", "ping"]},
    {"password": {"value": "@@"}},
    {"credentials": {"username": "app", "key": "@@"}},
    {"users": [{"name": "app", "password": "@@"}]},
    {"routes": [{"path": "/hook?token=@@", "weight": 1}]},
    {"objects": [{"kind": "Secret", "data": {"x": "@@"}}]},
    {"manifest": {"stringData": {"username": "@@"}}},
    {"passwords": {"user": "@@"}},
    {"routing_key": "0123456789abcdef0123456789abcdef@@"},
    *({name: "@@"} for name in SECRET_NAMES),
    *({"text": text} for text in TEXTS),
]


def filled(shape, value):
    return {"spec": json.loads(json.dumps(shape).replace("@@", value))}


def lines(changes):
    return [text for _, text in field_lines(changes, bounded=False)]


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: json.dumps(shape)[:70])
def test_a_password_is_hidden_however_it_changes(shape):
    old, new = filled(shape, OLD), filled(shape, NEW)
    within_a_list = {"spec": [{"name": "added", "inner": new}]}
    for before, after in ((old, new), (old, {}), ({"spec": []}, within_a_list)):
        changes = field_changes(KEY, before, after)
        assert OLD not in repr(changes)
        assert NEW not in repr(changes)
        assert any("(hidden" in line for line in lines(changes))
    assert NEW in repr(field_changes(KEY, old, new, show_secrets=True))
    assert OLD not in scrubbed(f'denied: "{OLD}" is too weak', [old])


@pytest.mark.parametrize(
    "shape",
    [
        *({name: "@@"} for name in HARMLESS_NAMES),
        {
            "env": [
                {"name": "DB_PASSWORD", "valueFrom": {"secretKeyRef": {"name": "@@", "key": "k"}}}
            ]
        },
        {"env": [{"name": "A"}, {"name": "A"}, {"name": "MODE", "value": "@@"}]},
        {"env": [{"name": "GOOGLE_APPLICATION_CREDENTIALS", "value": "/var/run/@@.json"}]},
        {"env": [{"name": "URL", "value": "postgres://app:$(PASSWORD)@db/@@"}]},
        {"volumes": [{"name": "token", "secret": {"secretName": "@@", "defaultMode": 420}}]},
        {"secret": {"items": [{"key": "@@", "path": "@@"}]}},
        {"serviceAccountToken": {"audience": "@@", "path": "token", "expirationSeconds": 3600}},
        {"secrets": [{"name": "@@"}], "imagePullSecrets": [{"name": "@@"}]},
        {"password": {"name": "@@", "key": "admin-password"}},
        {"auth": {"realm": "@@", "strategy": "@@"}},
        {"hard": {"secrets": "10", "count/secrets": "10"}, "a": "@@"},
        {"args": ["--password-file", "@@", "--token-auth-file=@@", "--use-token", "@@"]},
        {"image": "example.com/auth/token:1.2-@@@sha256:" + "ab" * 32},
        {"url": "http://auth:8080/@@/a@b", "git": "ssh://git@example.com/@@"},
        {"role": "arn:aws:secretsmanager:eu-west-1:1:secret:@@", "member": "user:@@@example.com"},
        {"text": "location / {\n  proxy_pass http://@@;\n}\n"},
        {"text": "db:\n  password: ${DB_PASSWORD}\n  host: @@\nsecret:\n  name: @@\n"},
        {"text": "-----BEGIN CERTIFICATE-----\n@@\n-----END CERTIFICATE-----\n"},
    ],
    ids=lambda shape: json.dumps(shape)[:70],
)
def test_what_is_harmless_is_shown(shape):
    old, new = filled(shape, OLD), filled(shape, NEW)
    for before, after in ((old, new), ({}, new)):
        assert field_changes(KEY, before, after) == field_changes(KEY, before, after, True)
    assert scrubbed(f"no {OLD}", [old]) == f"no {OLD}"


def test_the_rest_of_a_file_stays_and_a_changed_password_is_marked():
    def file(host, password):
        return {"data": {"app.yaml": f"host: {host}\npassword: {password}\ntoken: same-one\n"}}

    shown = lines(field_changes(KEY, file("a", OLD), file("b", NEW)))
    assert [line.strip() for line in shown[2:7]] == [
        "- host: a",
        "- password: (hidden)",
        "+ host: b",
        "+ password: (hidden, changed)",
        "token: (hidden)",
    ]


def test_swapped_passwords_still_differ():
    old, new = ({"a": f"password={x}\ntoken={y}"} for x, y in ((OLD, NEW), (NEW, OLD)))
    (change,) = field_changes(KEY, old, new)
    assert change.after == "password=(hidden, changed)\ntoken=(hidden, changed)"


def test_a_number_and_base64_are_hidden():
    encoded = base64.b64encode(PEM.encode()).decode()
    changes = field_changes(KEY, {}, {"password": 1234, "userData": encoded})
    assert [each.after for each in changes] == ["(hidden)", "(hidden)"]


def test_without_the_manifests_an_unnamed_value_is_hidden():
    old, new = (filled(SHAPES[1], value) for value in (OLD, NEW))
    (change,) = shown_changes(KEY, differences(old, new))
    assert (change.path, change.after) == ("spec.env[2].value", "(hidden)")


@given(st.text(st.characters(min_codepoint=32, max_codepoint=0x24F), max_size=20))
def test_no_character_in_a_password_lets_its_end_through(middle):
    settings = {"a": "é", "db": {"password": f"x{middle}{OLD}", "host": "db"}}
    texts = json.dumps(settings), yaml.safe_dump(settings, allow_unicode=True, width=20)
    for text in (*texts, json.dumps({"inner": texts[1]})):
        assert OLD not in repr(field_changes(KEY, {}, {"text": text}))


@pytest.mark.extended
@pytest.mark.parametrize(
    "unit",
    [
        "a",
        "a:",
        "[",
        "password=",
        "password: [",
        '"',
        "\\",
        "://a:",
        "<a ",
        "token '",
        " ",
        "key=",
        "\n",
    ],
)
def test_time_stays_linear(unit):
    def seconds(size):
        started = time.process_time()
        field_changes(KEY, {}, {"text": "password\n" + unit * (size // len(unit))})
        return time.process_time() - started

    assert seconds(100_000) < 30 * seconds(10_000) + 0.5
