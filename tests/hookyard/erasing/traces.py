"""Looking for a marker everywhere. Each marker has a part that no encoding changes, and that is what is looked for."""

import contextlib
import gzip

from confluent_kafka.admin import AdminClient

from backbone.spool.state import spool_folder


def _holds(content, trace):
    content = bytes(content) if isinstance(content, bytes | memoryview) else str(content).encode()
    with contextlib.suppress(OSError, EOFError):
        content = gzip.decompress(content)
    return trace.encode() in content.lower()


def in_tables(gateway, trace):
    sql = "select relname from pg_class where relnamespace = 'hookyard'::regnamespace and relkind in ('r', 'p')"
    tables = [row["relname"] for row in gateway.sql(f"{sql} and not relispartition")]
    return {
        f"{table}.{column}"
        for table in tables
        for row in gateway.sql(f"select * from {table}")
        for column, value in row.items()
        if _holds(value, trace)
    }


def in_topics(gateway, trace):
    names = AdminClient(gateway.servers.kafka).list_topics(timeout=10).topics
    return {
        name.removeprefix(f"{gateway.prefix}.")
        for name in names
        if name.startswith(f"{gateway.prefix}.")
        for record in gateway.records(name)
        if any(_holds(part or b"", trace) for part in (record.key(), record.value(), record.headers()))
    }


def in_spool(gateway, trace):
    return {file.name for file in spool_folder(gateway.config).iterdir() if _holds(file.read_bytes(), trace)}
