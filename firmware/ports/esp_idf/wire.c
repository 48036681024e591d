#include "driver/uart.h"
#include "driver/usb_serial_jtag.h"
#include "liteemg_esp.h"

#define BAUD_RATE 921600

static bool heard_on_usb;

void liteemg_wire_setup(size_t receive_bytes) {
    usb_serial_jtag_driver_config_t usb = {.tx_buffer_size = LITEEMG_MOST_FRAME_BYTES,
                                           .rx_buffer_size = receive_bytes};
    ESP_ERROR_CHECK(usb_serial_jtag_driver_install(&usb));

    /* UART0 is the console too, so a panic reaches the host at the rate that it listens at. */
    const uart_config_t uart = {
        .baud_rate = BAUD_RATE,
        .data_bits = UART_DATA_8_BITS,
        .stop_bits = UART_STOP_BITS_1,
        .source_clk = UART_SCLK_XTAL, /* which power management does not slow */
    };
    ESP_ERROR_CHECK(
        uart_driver_install(UART_NUM_0, receive_bytes, LITEEMG_MOST_FRAME_BYTES, 0, NULL, 0));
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
    int count = heard_on_usb ? usb_serial_jtag_write_bytes(data, size, LITEEMG_WRITE_TICKS)
                             : uart_write_bytes(UART_NUM_0, data, size);
    return count == (int)size;
}
