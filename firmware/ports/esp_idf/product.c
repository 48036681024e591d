/* An example to replace with what your product does: it logs each new gesture. */
#include "esp_log.h"
#include "liteemg_port.h"

void liteemg_port_decided(const liteemg_decision *decision) {
    static const char *last;
    if (decision->verdict == LITEEMG_ASKED_HOST)
        return;
    const char *gesture =
        decision->verdict == LITEEMG_DECIDED ? liteemg_app_classes[decision->label] : NULL;
    /* At the debug level, since the console shares its wire with the link, and text that falls
     * inside a frame costs that frame. */
    if (gesture && gesture != last)
        ESP_LOGD("liteemg", "%s, %d%%", gesture, (int)(100 * decision->confidence));
    last = gesture;
}
