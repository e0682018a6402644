"""Connections, migrations, and pieces of SQL that many statements share."""

from audit.database.connection import BadData, Busy, Database, Row, Session, as_json

__all__ = ["BadData", "Busy", "Database", "Row", "Session", "as_json"]
