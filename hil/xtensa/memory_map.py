"""Where a board's memories lie, for the linker and the simulator alike."""

from liteemg.codegen.boards import Board

_FLASH_WINDOW_BYTES = 16 << 20


def memory_map(board: Board) -> dict[str, int]:
    """The ESP32-S3's addresses. Its caches take the first and last blocks of internal RAM."""
    return {
        "iram_start": 0x4037_0000 + board.icache_bytes,
        # From here on, instruction RAM is the start of data RAM under another address.
        "iram_shared_start": 0x4037_8000,
        "iram_end": 0x403E_0000,
        "sram_start": 0x3FC8_8000,
        "sram_end": 0x3FD0_0000 - max(board.dcache_bytes, 32 << 10),
        "flash_code_start": 0x4200_0000,
        "flash_data_start": 0x3C00_0000,
        "flash_bytes": min(board.flash_bytes, _FLASH_WINDOW_BYTES),
        "psram_start": 0x3C00_0000 + _FLASH_WINDOW_BYTES,
        "psram_bytes": board.psram_bytes,
    }
