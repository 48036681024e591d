#include "driver/uart.h"
#include "driver/usb_serial_jtag.h"
#include "liteemg_esp.h"

#define BAUD_RATE 921600
#define SEND_BYTES 2048
#define PART_BYTES 512

static bool heard_on_usb;

void liteemg_wire_setup(size_t receive_bytes) {
    usb_serial_jtag_driver_config_t usb = {.tx_buffer_size = SEND_BYTES,
                                           .rx_buffer_size = receive_bytes};
    ESP_ERROR_CHECK(usb_serial_jtag_driver_install(&usb));

    /* UART0 is the console too, so a panic reaches the host at the rate that it listens at. */
    const uart_config_t uart = {
        .baud_rate = BAUD_RATE,
        .data_bits = UART_DATA_8_BITS,
        .stop_bits = UART_STOP_BITS_1,
        .source_clk = UART_SCLK_XTAL, /* which power management does not slow */
    };
    ESP_ERROR_CHECK(uart_driver_install(UART_NUM_0, receive_bytes, SEND_BYTES, 0, NULL, 0));
    ESP_ERROR_CHECK(uart_param_config(UART_NUM_0, &uart));
    /* The default of 120 leaves the interrupt 87 us before the FIFO overflows. */
    ESP_ERROR_CHECK(uart_set_rx_full_threshold(UART_NUM_0, 64));
}

size_t liteemg_wire_read(uint8_t *data, size_t size) {
    int from_usb = usb_serial_jtag_read_bytes(data, size, 0);
    int count = from_usb > 0 ? from_usb : uart_read_bytes(UART_NUM_0, data, size, 0);
    if (count <= 0)
        return 0;
    heard_on_usb = from_usb > 0;
    return (size_t)count;
}

bool liteemg_wire_write(const uint8_t *data, size_t size) {
    if (!heard_on_usb)
        return uart_write_bytes(UART_NUM_0, data, size) == (int)size;
    /* This driver takes a write whole or not at all, and a frame may exceed its buffer. */
    for (size_t sent = 0; sent < size; sent += PART_BYTES) {
        size_t part = size - sent < PART_BYTES ? size - sent : PART_BYTES;
        if (usb_serial_jtag_write_bytes(data + sent, part, LITEEMG_WRITE_TICKS) <= 0)
            return false;
    }
    return true;
}
