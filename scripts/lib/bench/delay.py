"""A TCP proxy on loopback that stands for distance: python delay.py PORT SERVER_PORT ROUND_TRIP_SECONDS."""

import asyncio
import sys
from contextlib import suppress


async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float) -> None:
    """Each piece is late by itself, so the link's bandwidth is not limited."""
    loop = asyncio.get_running_loop()
    under_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def deliver() -> None:
        while True:
            due, piece = await under_way.get()
            await asyncio.sleep(due - loop.time())
            if not piece:
                return writer.close()
            writer.write(piece)

    delivery = asyncio.create_task(deliver())
    with suppress(OSError):
        while piece := await reader.read(1 << 20):
            under_way.put_nowait((loop.time() + delay, piece))
    under_way.put_nowait((loop.time() + delay, b""))
    await delivery


async def serve(port: int, server_port: int, round_trip: float) -> None:
    async def accept(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        # TCP's own handshake.
        await asyncio.sleep(round_trip)
        from_server, to_server = await asyncio.open_connection("127.0.0.1", server_port)
        await asyncio.gather(carry(from_client, to_server, round_trip / 2), carry(from_server, to_client, round_trip / 2))

    await (await asyncio.start_server(accept, "127.0.0.1", port)).serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])))
