"""The private names of SQLAlchemy's sessions that Jerb uses."""

import pytest
from sqlalchemy import create_engine, event, insert, inspect, select, text
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from flask_jerb import JerbError
from flask_jerb.compat import sqlalchemy


class Base(DeclarativeBase):
    pass


class Row(Base):
    __tablename__ = "compat_row"
    id: Mapped[int] = mapped_column(primary_key=True)


@pytest.fixture
def session():
    engine = create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with Session(engine) as session:
        yield session
    engine.dispose()


def test_new_changed_and_deleted_rows_are_changes(session):
    row = Row(id=1)
    for change in (session.add, lambda row: setattr(row, "id", 2), session.delete):
        assert not sqlalchemy.has_changes(session)
        change(row)
        assert sqlalchemy.has_changes(session)
        session.flush()


def test_a_missing_name_is_reported():
    with pytest.raises(JerbError, match=r"object\._new"):
        sqlalchemy.has_changes(object())


def test_the_connections_of_a_transaction(session):
    connection = session.connection()
    assert sqlalchemy.connections(session) == {connection: True}
    assert sqlalchemy.is_transacting_on(session, connection)
    session.rollback()
    connection = session.connection(execution_options={"isolation_level": "AUTOCOMMIT"})
    assert not sqlalchemy.is_transacting_on(session, connection)


def test_a_rollback_without_a_transaction_fires_its_event(session):
    calls = []
    event.listen(session, "after_rollback", calls.append)
    sqlalchemy.notice_idle_rollback(session)
    session.rollback()
    assert calls == [session]


def test_built_writes_are_told_from_reads(session):
    connection = session.connection()
    assert sqlalchemy.is_insert_update_or_delete(connection.execute(insert(Row)).context)
    assert not sqlalchemy.is_insert_update_or_delete(connection.execute(select(Row)).context)


def test_an_expired_row_is_looked_up_again(session):
    session.add(row := Row(id=1))
    session.flush()
    session.execute(text("DELETE FROM compat_row"))
    session.expire(row, ["id"])
    sqlalchemy.mark_expired(inspect(row))
    assert session.get(Row, 1) is None
